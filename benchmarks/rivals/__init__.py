"""Our pipelines as other libraries do them. Each adapter translates a list of our steps."""
