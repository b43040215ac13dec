"""Training a model stage by stage, so that a killed run resumes."""
