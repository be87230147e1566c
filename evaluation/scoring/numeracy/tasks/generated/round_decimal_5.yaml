include: ../_generated_yaml
task: numeracy_round_decimal_5_generated
tag: numeracy_round_generated
dataset_kwargs: {subtask: numeracy_round_decimal_5_generated}
