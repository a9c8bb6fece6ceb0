"""What every layer needs: settings, errors, the data folder and logging."""
