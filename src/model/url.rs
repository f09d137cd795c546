//! The URL that a subscription delivers to: its validation, its masking for the API, and how an
//! event's path and query are appended to it.

use std::fmt;
use std::str::FromStr;

use http::Uri;

use super::ids::as_text;

/// A valid `http` or `https` URL. It displays and serializes exactly as the user typed it. The default
/// stands for no URL, in a subscription that has none.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct SubscriberUrl {
    text: Box<str>,
    uri: Uri,
}

impl SubscriberUrl {
    pub(crate) fn is_absent(&self) -> bool {
        self.text.is_empty()
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The host, if it is an IP address and not a name.
    pub(crate) fn host_ip(&self) -> Option<std::net::IpAddr> {
        self.host_and_port().0.parse().ok()
    }

    pub(crate) fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// The host, without the brackets of an IPv6 address, and the port or the scheme's default.
    pub(crate) fn host_and_port(&self) -> (&str, u16) {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        (host, self.uri.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 }))
    }

    /// The URL with a mask in place of its path and query, either of which may hold a credential.
    pub(crate) fn masked(&self) -> String {
        match self.uri.path_and_query().map_or("/", |it| it.as_str()) {
            "/" => self.text.to_string(),
            _ => format!("{}/{}", self.origin(), super::Secret::MASK),
        }
    }

    /// The scheme, host and port.
    pub(crate) fn origin(&self) -> String {
        let authority = self.uri.authority().map_or("", |it| it.as_str());
        format!("{}://{authority}", self.uri.scheme_str().unwrap_or_default())
    }

    /// The request target for an event with this `path` and `query`. It joins, in order, the URL's
    /// path, the event's path, the URL's query and the event's query.
    pub(crate) fn target(&self, path: &str, query: Option<&str>) -> String {
        let own_path = self.uri.path();
        let own_path =
            if path.is_empty() { own_path } else { own_path.strip_suffix('/').unwrap_or(own_path) };
        let mut target = [own_path, path].concat();
        let own_query = self.uri.query().filter(|query| !query.is_empty());
        let query = query.filter(|query| own_query.is_none() || !query.is_empty());
        for (separator, query) in ['?', '&'].into_iter().zip(own_query.into_iter().chain(query)) {
            target.push(separator);
            target.push_str(query);
        }
        target
    }
}

impl FromStr for SubscriberUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri: Uri = text.parse().map_err(|error| format!("not a URL: {error}"))?;
        let (authority, host) = uri.authority().map_or(("", ""), |it| (it.as_str(), it.host()));
        let problem = if !matches!(uri.scheme_str(), Some("http" | "https")) || host.is_empty() {
            "a URL starts with http:// or https:// and a host, as in http://localhost:3000"
        } else if authority.contains('@') {
            "a user or password in the URL would not be sent; leave it out"
        } else if authority != host && uri.port_u16().is_none_or(|port| port == 0) {
            "the port must be 1 to 65535"
        } else if text.contains('#') {
            "what follows a # would not be sent; leave it out, or write %23"
        } else {
            return Ok(SubscriberUrl { text: text.into(), uri });
        };
        Err(problem.into())
    }
}

impl fmt::Display for SubscriberUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

as_text!(SubscriberUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_joins_both_paths_and_both_queries_as_they_are() {
        for (url, path, query, target) in [
            ("http://h", "", None, "/"),
            ("http://h", "/a//b/", Some(""), "/a//b/?"),
            ("http://h/", "/a", None, "/a"),
            ("http://h/hook", "", None, "/hook"),
            ("http://h/hook/", "", None, "/hook/"),
            ("http://h/hook", "/%2F", Some("x=+&y"), "/hook/%2F?x=+&y"),
            ("http://h?k=1", "/a", Some("x"), "/a?k=1&x"),
            ("http://h/p?k=1", "", Some(""), "/p?k=1"),
        ] {
            assert_eq!(url.parse::<SubscriberUrl>().unwrap().target(path, query), target);
        }
    }

    #[test]
    fn a_url_that_would_not_work_as_typed_is_refused() {
        let urls =
            ["", "localhost:3000", "/a", "ftp://h", "http://", "http://u:p@h", "http://h/#a"];
        for url in
            urls.into_iter().chain(["http://h:99999", "http://h:0", "http://h /", "http://:80"])
        {
            assert!(url.parse::<SubscriberUrl>().is_err(), "{url}");
        }
        assert!("https://[::1]:8443/a".parse::<SubscriberUrl>().is_ok());
    }
}
