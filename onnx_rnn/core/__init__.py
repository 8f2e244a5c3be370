"""What every other package needs: errors, notes, options, limits and safe writing."""
