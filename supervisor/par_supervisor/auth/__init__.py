"""Who a caller is, what they may do, and what ends when a right is withdrawn."""
