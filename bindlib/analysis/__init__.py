"""From stored runs to small tables of estimates."""
