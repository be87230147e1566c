include: ../_generated_yaml
task: numeracy_add_integer_2_generated
tag: numeracy_add_generated
dataset_kwargs: {subtask: numeracy_add_integer_2_generated}
