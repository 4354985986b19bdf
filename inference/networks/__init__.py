"""The networks, written against the Keras 3 API alone so that any backend runs them."""
