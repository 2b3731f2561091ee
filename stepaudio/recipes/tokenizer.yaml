# The report's tokenizer at full size, on one node of 8 GPUs. It has been run for a few steps only.
# The geometry, the parts and the losses are the report's. Widths, weights and rates are ours.
trainer:
  devices: 8
  val_check_interval: 2000
checkpoint_minutes: 15
model:
  class_path: stepaudio.training.TokenizerTraining
  init_args:
    codec:
      name: stepaudio
      ssl: facebook/wav2vec2-base-960h
      ssl_layers: 8
    steps: 600000
    learning_rate: 2.0e-4
    adversarial_from: 0.02
    decoder_only_from: 0.8
data:
  batch_size: 64
  frames: 50
