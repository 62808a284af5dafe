"""The language server. `server` speaks the protocol, `document` holds a text, and `hover` and `completion` answer."""
