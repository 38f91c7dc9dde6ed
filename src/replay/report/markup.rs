//! The pieces of HTML that the page and its charts share.

/// Escapes text for an element's content, or for an attribute in double quotes.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Returns a section with a heading. `title` and `about` are text, and `body` is HTML.
pub fn card(class: &str, title: &str, about: &str, body: &str) -> String {
    let (title, about) = (escape(title), escape(about));
    format!(
        r#"<section class="card {class}"><header><h2>{title}</h2><p>{about}</p></header>{body}</section>
"#
    )
}
