group: numeracy_likelihood_given_away
task:
  - numeracy_compare_lengths_likelihood
  - numeracy_magnitude_likelihood
  - numeracy_scientific_likelihood
aggregate_metric_list: [{metric: acc}, {metric: probability}]
