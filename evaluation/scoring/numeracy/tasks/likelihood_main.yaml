group: numeracy_likelihood_main
task:
  - numeracy_compare_likelihood
  - numeracy_digit_likelihood
  - numeracy_round_likelihood
  - numeracy_add_likelihood
  - numeracy_subtract_likelihood
  - numeracy_multiply_likelihood
aggregate_metric_list: [{metric: acc}, {metric: probability}]
