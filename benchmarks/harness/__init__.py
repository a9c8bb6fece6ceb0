"""What every benchmark shares: a real supervisor, clients, process accounts and reports."""
