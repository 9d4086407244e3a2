"""The one async loop: decide, append, publish, perform. Private; start with `runner`."""
