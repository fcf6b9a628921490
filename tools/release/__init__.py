"""What a release needs: fixtures, pictures and a check of the packages."""
