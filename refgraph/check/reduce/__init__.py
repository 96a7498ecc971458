"""Making a failing case small: by its nodes, its structure and its values."""
