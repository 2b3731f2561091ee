# Adds your voices to a model, and keeps what it knew. Give --model.init_from MODEL.
# For LoRA, add --model.lora_rank 16. It needs no text corpus and none of the model's old data.
trainer:
  val_check_interval: 100
model:
  class_path: stepaudio.training.Finetuning
  init_args:
    reference_width: 512
data:
  tasks:
    speech: {name: named_speech, described: 0.03, anonymous: 0.0}
  upkeep_tasks: [recognition, cloning]
  frame_dropout: 0.3
  micro_batch_tokens: 256
  validation_tokens: 512
  replay_tokens: 8192
  curriculum:
    - name: fine-tune
      # Whichever comes first.
      passes: 32
      tokens: 2.0e+6
      mixture: {speech: 14, rehearsal: 7, text: 1.5, cloning: 2, recognition: 1}
      train:
        {backbone: 1, embeddings: 0.5, adaptor: 0.2, input_rows: 0.5, output_rows: 1, predictor: 8}
      residual_weight: 0.3
      learning_rate: 1.5e-4
      final_learning_rate: 6.0e-6
      warmup: 0.1
      tokens_per_step: 512
      length: 512
