"""What every layer needs: errors, limits, settings, progress, files, threads and compiled code."""
