"""What the states say of a group's position (§B)."""
