//! Lets a test inject ("plant") a panic, to see how much of the node it stops. The test calls
//! `plant_panic` with a marker, and the code at each [`Place`] calls `trigger` with its input.
//! Without the `testing` feature, nothing here has any effect.

/// A point in the code that panics if its input contains a planted marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An HTTP request's handler. The input is the request's path.
    Request,
    /// A WebSocket's task. The input is a frame's text.
    Socket,
    /// A subscription's actor. The input is the subscription's name.
    Subscription,
    /// The log's writer. The input is an entry's data.
    Storage,
}

#[cfg(feature = "testing")]
static PLANTED: parking_lot::Mutex<Vec<(Place, &str)>> = parking_lot::Mutex::new(Vec::new());

/// Makes `place` panic once, at its next input that contains `marker`, in any node of this process.
#[cfg(feature = "testing")]
pub fn plant_panic(place: Place, marker: &'static str) {
    PLANTED.lock().push((place, marker));
}

/// Panics if `_input` contains a marker that was planted for `_place`, and removes that marker.
#[inline]
pub(crate) fn trigger(_place: Place, _input: &[u8]) {
    #[cfg(feature = "testing")]
    {
        let mut planted = PLANTED.lock();
        let matches = |(place, marker): &(Place, &str)| {
            *place == _place && memchr::memmem::find(_input, marker.as_bytes()).is_some()
        };
        if let Some(index) = planted.iter().position(matches) {
            panic!("planted: {}", planted.remove(index).1);
        }
    }
}
