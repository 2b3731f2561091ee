# `ablation/full` with the summed embeddings going straight into the LLM.
trainer:
  val_check_interval: 25
  precision: 32-true  # bfloat16 alone raises this LLM's loss by 0.2
model:
  class_path: stepaudio.training.Pretraining
  init_args:
    backbone: {name: transformers, pretrained: EleutherAI/pythia-14m}
    adaptor: identity
    predictor: {name: depth, layers: 2, width: 128, feed_forward: 256, heads: 2}
    free_rows: false
    muon: [adaptor, output_rows, predictor]
    sampling: {temperature: 0.5, top_k: 10}
data:
  tasks:
    speech: {name: speech, described: 0, anonymous: 0}
  frame_dropout: 0.3
  validation_tokens: 512
  curriculum:
    - name: align
      tokens: 25600
      mixture: {recognition: 1}
      train: {embeddings: 1, adaptor: 0.2, input_rows: 0.5}
      learning_rate: 3.0e-3
      final_learning_rate: 1.0e-3
      warmup: 0.1
      tokens_per_step: 512
      length: 128
    - name: understand
      tokens: 25600
      mixture: {text: 1, recognition: 1}
      train: &everything
        {backbone: 0.1, embeddings: 6, adaptor: 2, input_rows: 8, output_rows: 8, predictor: 8}
      warmup: 0.5
      learning_rate: 3.0e-4
      tokens_per_step: 512
      length: 128
    - name: generate
      tokens: 76800
      mixture: {text: 5, speech: 4, recognition: 1}
      train: *everything
      detach: true
      learning_rate: 3.0e-4
      tokens_per_step: 512
      length: 128
    - name: cool down
      tokens: 51200
      mixture: {text: 5, speech: 4, recognition: 1}
      train: *everything
      final_residual_weight: 0.1
      final_learning_rate: 1.0e-5
      learning_rate: 3.0e-4
      tokens_per_step: 512
      length: 128
