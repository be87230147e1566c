include: ../_generated_yaml
task: numeracy_compare_integer_7_generated
tag: numeracy_compare_generated
dataset_kwargs: {subtask: numeracy_compare_integer_7_generated}
