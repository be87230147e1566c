"""Running the job on Dataflow: the runner, what it checks first, and the service it asks."""
