//! Panics that a test plants, to see how far each reaches. Without the feature `testing`, nothing
//! here does anything.

/// Where a planted panic goes off, when the input there contains its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A request's handler, by its path.
    Request,
    /// A socket's task, by a frame's text.
    Socket,
    /// A subscription's actor, by the name of the subscription.
    Subscription,
    /// The log's writer, by an entry's data.
    Storage,
}

#[cfg(feature = "testing")]
static PLANTED: parking_lot::Mutex<Vec<(Place, &str)>> = parking_lot::Mutex::new(Vec::new());

/// Makes the next input at `place` that contains `marker` panic, in any node of this process.
#[cfg(feature = "testing")]
pub fn plant_panic(place: Place, marker: &'static str) {
    PLANTED.lock().push((place, marker));
}

#[inline]
pub(crate) fn trigger(_place: Place, _input: &[u8]) {
    #[cfg(feature = "testing")]
    {
        let mut planted = PLANTED.lock();
        let matches = |(place, marker): &(Place, &str)| {
            *place == _place && memchr::memmem::find(_input, marker.as_bytes()).is_some()
        };
        if let Some(at) = planted.iter().position(matches) {
            panic!("planted: {}", planted.remove(at).1);
        }
    }
}
