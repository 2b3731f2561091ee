# Changes `from-scratch` into the small model that the GRPO check starts from.
model:
  init_args:
    backbone: {name: characters, layers: 4, width: 128, feed_forward: 384, heads: 4}
    predictor: {name: depth, layers: 2, width: 128, feed_forward: 256, heads: 2}
    guidance: 1
    sampling: {temperature: 0.5, top_k: 10}
data:
  predictor_share: 0.25
  validation_tokens: 512
  curriculum:
    - name: speak
      passes: 14
      mixture: {speech: 1}
      train: {backbone: 1, embeddings: 3, adaptor: 1, input_rows: 3, output_rows: 2, predictor: 2}
      residual_weight: 0.5
      learning_rate: 1.2e-3
      final_learning_rate: 1.0e-5
      warmup: 0.03
      tokens_per_step: 512
      length: 128
