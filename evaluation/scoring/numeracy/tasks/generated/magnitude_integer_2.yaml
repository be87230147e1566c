include: ../_generated_yaml
task: numeracy_magnitude_integer_2_generated
tag: numeracy_magnitude_generated
dataset_kwargs: {subtask: numeracy_magnitude_integer_2_generated}
