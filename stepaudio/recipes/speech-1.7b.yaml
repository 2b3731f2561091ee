# Qwen3-1.7B learns speech from a few thousand hours, on one node of 8 GPUs. It has never been run.
# A thousand hours are 45M frames. Give --data.text about a billion tokens.
trainer:
  strategy: fsdp2
  precision: bf16-mixed
  devices: 8
  val_check_interval: 500
checkpoint_minutes: 15
model:
  class_path: stepaudio.training.Pretraining
  init_args:
    backbone: {name: transformers, pretrained: Qwen/Qwen3-1.7B-Base}
    adaptor: {name: rvq, layers: 2}
    predictor: {name: depth, layers: 4, width: 1024, feed_forward: 3072, heads: 16}
    weight_decay: 0.1
    compile: true
data:
  tasks:
    speech: {name: speech, drop_prompt: 0.1}
  optional_tasks: [translation, cloning, dialogue, interleaved]
  frame_dropout: 0.1
  predictor_share: 0.25
  micro_batch_tokens: 8192
  validation_tokens: 65536
  curriculum:
    - name: align
      passes: 0.5
      mixture: {recognition: 4, translation: 1}
      train: {embeddings: 1, adaptor: 0.5, input_rows: 0.1}
      learning_rate: 1.0e-3
      final_learning_rate: 1.0e-4
      warmup: 0.05
      tokens_per_step: 65536
      length: 4096
    - name: understand
      passes: 0.5
      mixture: {text: 5, recognition: 4, translation: 1}
      train: &everything
        {backbone: 1, embeddings: 10, adaptor: 5, input_rows: 10, output_rows: 10, predictor: 10}
      learning_rate: 5.0e-5
      warmup: 0.2
      tokens_per_step: 131072
      length: 4096
    - name: generate
      passes: 4
      mixture: &generation
        {text: 20, speech: 7, cloning: 7, dialogue: 2, interleaved: 2, recognition: 2}
      train: *everything
      detach: true
      learning_rate: 5.0e-5
      tokens_per_step: 131072
      length: 4096
    - name: cool down
      passes: 2
      mixture: *generation
      train: *everything
      final_residual_weight: 0.1
      learning_rate: 5.0e-5
      final_learning_rate: 5.0e-6
      tokens_per_step: 262144
      length: 8192
