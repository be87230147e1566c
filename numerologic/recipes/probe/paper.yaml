# The three models of Kantamneni and Tegmark (arXiv:2502.00873). It needs a GPU, and access to
# the gated Llama.
model: [EleutherAI/gpt-j-6b, EleutherAI/pythia-6.9b, meta-llama/Llama-3.1-8B]
pairs: 100
