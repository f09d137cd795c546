//! The [`machine!`](crate::machine!) macro, which writes the trait impls of a subsystem and its states.

/// Defines a machine's states, and implements [`Subsystem`](crate::Subsystem) and
/// [`State`](crate::State) for them. It is optional, and states with and without it can be mixed.
///
/// ```
/// use nightdesk_states::statechart::*;
/// use std::time::Duration;
///
/// struct Porch;
///
/// #[derive(Debug)]
/// struct Motion;
///
/// machine! {
///     subsystem Porch("porch", Motion), start Dark, with(self, event, cx);
///
///     state Dark in Top {
///         on { Message(Motion) => goto(Lit { motions: 1 }) }
///     }
///     state Lit { motions: u32 } in Top {
///         enter { cx.timeout(Duration::from_secs(30)) }
///         on {
///             Message(Motion) => goto(Lit { motions: self.motions + 1 }),
///             Timeout => goto(Dark),
///         }
///     }
/// }
///
/// assert_eq!(nightdesk_states::Rig::new(Porch).send(Motion).send(Motion).state::<Lit>().motions, 2);
/// ```
///
/// The first line has the subsystem's type, name and message, and its initial state. `with` names
/// the three variables that the blocks can use: the state, the event and the context.
///
/// Each state becomes a struct that derives `Debug`. One without fields also derives `Default`.
/// Attributes and a visibility may come before `state`. Each block is optional:
///
/// | Block | Holds | Becomes |
/// |---|---|---|
/// | `on` | match arms. Other events go to the parent. | [`handle`](crate::State::handle) |
/// | `intercept` | match arms. Other events are passed on. | [`intercept`](crate::State::intercept) |
/// | `enter`, `exit`, `initial`, `always`, `regions` | the method's body | the method of that name |
/// | `history` | `Shallow` or `Deep` | [`HISTORY`](crate::State::HISTORY) |
/// | `ready`, `final` | `true` or `false` | [`READY`](crate::State::READY), [`FINAL`](crate::State::FINAL) |
#[macro_export]
macro_rules! machine {
    (
        subsystem $subsystem:ident($name:expr, $message:ty), start $start:expr,
        with($this:ident, $event:ident, $cx:ident);
        $(
            $(#[$attribute:meta])*
            $visibility:vis state $state:ident $(($($tuple:tt)*))? $({$($field:tt)*})? in $parent:ty {
                $($block:ident $body:tt)*
            }
        )*
    ) => {
        impl $crate::Subsystem for $subsystem {
            const NAME: &'static str = $name;
            type Message = $message;

            fn initial(&mut $this) -> $crate::Target<Self> {
                ::core::convert::Into::into($start)
            }
        }

        $(
            $crate::machine_part! {
                struct [$(#[$attribute])* $visibility struct $state] $(($($tuple)*))? $({$($field)*})?
            }

            impl $crate::State<$subsystem> for $state {
                type Parent = $parent;

                $($crate::machine_part! { $block [$subsystem, $message, $this, $event, $cx] $body })*
            }
        )*
    };
}

/// Writes one struct or one block for [`machine!`].
#[doc(hidden)]
#[macro_export]
macro_rules! machine_part {
    (struct [$($head:tt)*]) => { #[derive(Debug, Default)] $($head)*; };
    (struct [$($head:tt)*] ($($tuple:tt)*)) => { #[derive(Debug)] $($head)*($($tuple)*); };
    (struct [$($head:tt)*] $fields:tt) => { #[derive(Debug)] $($head)* $fields };

    (history $_names:tt { $kind:ident }) => { const HISTORY: $crate::History = $crate::History::$kind; };
    (ready $_names:tt { $value:expr }) => { const READY: bool = $value; };
    (final $_names:tt { $value:expr }) => { const FINAL: bool = $value; };

    (enter [$s:ty, $m:ty, $this:ident, $event:ident, $cx:ident] $body:tt) => {
        #[allow(unused_variables)]
        fn enter(&mut $this, $cx: &mut $crate::Context<$s>) $body
    };
    (exit [$s:ty, $m:ty, $this:ident, $event:ident, $cx:ident] $body:tt) => {
        #[allow(unused_variables)]
        fn exit(&mut $this, $cx: &mut $crate::Context<$s>) $body
    };
    (initial [$s:ty, $m:ty, $this:ident, $event:ident, $cx:ident] $body:tt) => {
        #[allow(unused_variables)]
        fn initial(&mut $this, $cx: &mut $crate::Context<$s>) -> Option<$crate::Child<$s, Self>> $body
    };
    (always [$s:ty, $m:ty, $this:ident, $event:ident, $cx:ident] $body:tt) => {
        #[allow(unused_variables)]
        fn always(&mut $this, $cx: &mut $crate::Context<$s>) -> Option<$crate::Outcome<$s>> $body
    };
    (regions [$s:ty, $m:ty, $this:ident, $event:ident, $cx:ident] $body:tt) => {
        fn regions(&mut $this) -> $crate::Regions<$s, Self> $body
    };
    (on $names:tt $arms:tt) => { $crate::machine_part! { arms handle Parent $names $arms } };
    (intercept $names:tt $arms:tt) => { $crate::machine_part! { arms intercept Pass $names $arms } };

    // The last arm needs a comma or a block before the default arm can follow it.
    (arms $method:ident $otherwise:ident $names:tt { $($pattern:pat $(if $guard:expr)? => $value:expr),+ }) => {
        $crate::machine_part! { arms $method $otherwise $names { $($pattern $(if $guard)? => $value,)+ } }
    };
    (arms $method:ident $otherwise:ident [$s:ty, $m:ty, $this:ident, $event:ident, $cx:ident] { $($arms:tt)* }) => {
        #[allow(unused_variables, unreachable_patterns)]
        fn $method(&mut $this, $event: $crate::Event<$m>, $cx: &mut $crate::Context<$s>) -> $crate::Outcome<$s> {
            match $event {
                $($arms)*
                other => $crate::Outcome::$otherwise(other),
            }
        }
    };

    ($block:ident $($rest:tt)*) => {
        compile_error!(concat!(
            "a state has no block `", stringify!($block),
            "`; use on, intercept, enter, exit, initial, always, regions, history, ready or final"
        ));
    };
}
