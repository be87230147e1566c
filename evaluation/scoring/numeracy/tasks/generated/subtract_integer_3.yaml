include: ../_generated_yaml
task: numeracy_subtract_integer_3_generated
tag: numeracy_subtract_generated
dataset_kwargs: {subtask: numeracy_subtract_integer_3_generated}
