# Adds your voices to `starter`, or to a model of `from-scratch` that --model.init_from names.
trainer:
  val_check_interval: 100
model:
  class_path: stepaudio.training.Finetuning
  init_args:
    init_from: starter
    muon: [predictor]
data:
  tasks:
    speech: {name: named_speech, described: 0.0, anonymous: 0.0}
  frame_dropout: 0.25
  predictor_share: 0.1
  leading_codebooks: 3
  micro_batch_tokens: 2048
  validation_tokens: 2048
  curriculum:
    - name: fine-tune
      passes: 4
      mixture: {speech: 9, rehearsal: 1}
      train: {backbone: 1, embeddings: 2, adaptor: 1, input_rows: 2, output_rows: 1, predictor: 1}
      residual_weight: 0.5
      learning_rate: 6.0e-4
      final_learning_rate: 1.0e-5
      warmup: 0.05
      tokens_per_step: 2048
      length: 512
