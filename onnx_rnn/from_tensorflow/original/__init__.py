"""Run the original model, to make the reference. This code never sees a `Recurrence`."""
