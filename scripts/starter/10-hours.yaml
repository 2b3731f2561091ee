# Changes `from-scratch` into the starter's second run, which goes on with three stores.
model:
  init_args:
    weight_decay: 0.15
data:
  micro_batch_tokens: 4096
  curriculum:
    - &speak
      name: speak
      passes: 1
      mixture: {speech: 1}
      train: {backbone: 1, embeddings: 2, adaptor: 1, input_rows: 2, output_rows: 1, predictor: 1}
      residual_weight: 0.5
      learning_rate: 8.0e-4
      warmup: 0.1
      tokens_per_step: 4096
      length: 512
    - {<<: *speak, name: cool down, passes: 2, warmup: 0, final_learning_rate: 1.0e-5}
