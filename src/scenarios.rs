//! Support for scenario tests. A scenario is a function that drives a subsystem's states and
//! returns the trace of what they did. Each trace is compared with an insta snapshot.

/// Defines a snapshot test for each of the named scenarios.
macro_rules! scenarios {
    ($($name:ident),+ $(,)?) => {
        mod scenario {
            $(#[test]
            fn $name() {
                insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
                    insta::assert_snapshot!(stringify!($name), super::$name());
                });
            })+
        }
    };
}
pub(crate) use scenarios;
