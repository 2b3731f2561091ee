# The report's geometry, 12.5 Hz and 16 × 2048, from a few hours of audio in half an hour on one core.
# Its words are clear, but it invents its phase: natural sound needs long adversarial training.
trainer:
  val_check_interval: 250
model:
  class_path: stepaudio.training.TokenizerTraining
  init_args:
    codec:
      name: stepaudio
      ssl: facebook/wav2vec2-base-960h
      ssl_layers: 4
      latent_width: 256
      encoder: {mel_bands: 80, widths: [192, 256], strides: [2], dilations: [1, 2]}
      decoder: {width: 256, layers: 2, fine_width: 192, fine_layers: 2, hop: 120, overlap: 4}
    discriminators:
      - {name: multi_period, periods: [2, 3, 5], widths: [16, 32, 64, 64]}
      - {name: multi_resolution, windows: [1024, 256], width: 16}
    steps: 3000
    learning_rate: 1.0e-3
    warmup: 0.02
    muon: true
    weights: {distillation: 1.0, commitment: 0.5}
    adversarial_from: 0.95
    adversarial_share: 0.125
    decoder_only_from: 0.95
data:
  batch_size: 24
  frames: 16
  cache_features: true
