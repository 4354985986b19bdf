"""Everything that faces the outside, joining `inference` and `storage`."""
