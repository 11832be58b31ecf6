# A new head needs a long run, and so more regularisation than the defaults give.
lr: 3e-4
model_conf:
  max_seconds: 20
  activation_dropout: 0.1
  layerdrop: 0.05
