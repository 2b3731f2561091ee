# A small model that reads characters learns to speak from any transcribed corpus, with no LLM.
trainer:
  val_check_interval: 500
model:
  class_path: stepaudio.training.Pretraining
  init_args:
    backbone: {name: characters}
    layout: {name: aligned}
    adaptor: {name: rvq, layers: 1}
    predictor: {name: mlp}
    free_rows: false
    muon: [backbone, adaptor, output_rows, predictor]
    weight_decay: 0.05
    sampling: {temperature: 0.25, top_k: 10}
    guidance: 1.5
data:
  tasks:
    speech: {name: speech, described: 0.02, anonymous: 0.1}
  frame_dropout: 0.25
  predictor_share: 0.06
  leading_codebooks: 3
  micro_batch_tokens: 3072
  validation_tokens: 8192
  curriculum:
    - name: speak
      passes: 3
      mixture: {speech: 1}
      train: &everything
        {backbone: 1, embeddings: 2, adaptor: 1, input_rows: 2, output_rows: 1.5, predictor: 1.5}
      residual_weight: 0.5
      learning_rate: 8.0e-4
      warmup: 0.03
      tokens_per_step: 3072
      length: 512
    - name: cool down
      passes: 4
      mixture: {speech: 1}
      train: *everything
      residual_weight: 0.5
      learning_rate: 8.0e-4
      final_learning_rate: 1.0e-5
      tokens_per_step: 3072
      length: 512
