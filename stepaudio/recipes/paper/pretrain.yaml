# The report's four stages, as published: 2.7T tokens on 256 GPUs. It has never been run.
# Lines marked "ours" are where the published reviews of the report are silent.
trainer:
  strategy: fsdp2
  precision: bf16-mixed
  devices: 8
  num_nodes: 32
  val_check_interval: 1000
checkpoint_minutes: 30
model:
  class_path: stepaudio.training.Pretraining
  init_args:
    backbone: {name: transformers, pretrained: Qwen/Qwen3-8B-Base}  # ours
    adaptor: {name: rvq, layers: 2}  # the depth is ours
    predictor: {name: depth, layers: 4, width: 1024, feed_forward: 4096, heads: 16}  # widths: ours
    weight_decay: 0.1  # ours
    recompute: true
data:
  micro_batch_tokens: 16384
  validation_tokens: 1048576
  curriculum:
    - name: align
      tokens: 1.0e+11  # ours: stages 1 and 2 share about 500B
      mixture: {recognition: 1, translation: 1}  # the ratio is ours
      train: {embeddings: 1, adaptor: 1, input_rows: 0.1}
      learning_rate: 2.0e-4
      final_learning_rate: 2.0e-5
      warmup: 0.01  # ours
      tokens_per_step: 4194304
      length: 16384
    - name: understand
      tokens: 4.0e+11  # ours
      # Text is half. The split of the other half is ours.
      mixture: {text: 4, recognition: 1, translation: 1, captioning: 1, questions: 1}
      train: &everything
        {backbone: 1, embeddings: 10, adaptor: 10, input_rows: 10, output_rows: 10, predictor: 10}
      learning_rate: 2.0e-5
      warmup: 0.01  # ours
      tokens_per_step: 12582912
      length: 16384
    - name: generate
      tokens: 1.6e+12
      mixture: &generation {text: 3, speech: 1, interleaved: 2}
      train: *everything  # keeping stage 2's multiples is ours
      detach: true
      learning_rate: 2.0e-5
      tokens_per_step: 12582912
      length: 16384
    - name: cool down
      tokens: 6.0e+11
      mixture: *generation  # text stays half; the rest is ours
      train: *everything
      final_residual_weight: 0.1
      learning_rate: 2.0e-5
      final_learning_rate: 1.5e-5
      tokens_per_step: 25165824
      length: 32768
      context_ranks: 2
