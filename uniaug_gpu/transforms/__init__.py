"""The public modules. Each is a constructor over the steps of `core.steps`."""
