"""What is kept on disk: specs, schemas, checked files, and the ways to read them."""
