"""What a host does with the hooks: one door for each operation."""
