# The report's supervised fine-tuning, as published. Give --model.init_from. It has never been run.
# Lines marked "ours" are where the published reviews of the report are silent.
trainer:
  strategy: fsdp2
  precision: bf16-mixed
  devices: 8
  num_nodes: 8  # ours: one sequence for each GPU
  val_check_interval: 100
model:
  class_path: stepaudio.training.Finetuning
  init_args:
    weight_decay: 0.1  # ours
    recompute: true
data:
  optional_tasks: [speech, cloning, singing_voice, sound, continuation, scene, dialogue]
  micro_batch_tokens: 16384
  validation_tokens: 262144
  curriculum:
    - name: fine-tune
      passes: 2  # ours; the report has about 5,000 hours
      mixture:  # ours
        {speech: 4, cloning: 4, dialogue: 2, scene: 2, sound: 2, continuation: 2, singing_voice: 1}
      train:
        {backbone: 1, embeddings: 10, adaptor: 10, predictor: 10, input_rows: 1, output_rows: 1}
      residual_weight: 0.1
      learning_rate: 1.0e-5
      final_learning_rate: 1.0e-6
      warmup: 0.03  # ours
      tokens_per_step: 1048576  # 64 sequences
      length: 16384
