"""What the tests share. For a differential test, start at `conversion.assert_converts`."""
