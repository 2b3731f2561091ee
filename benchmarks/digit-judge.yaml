# A small recogniser of the codes of single words: the judge of synthesis in the ablations.
trainer:
  val_check_interval: 100
model:
  class_path: stepaudio.training.Pretraining
  init_args:
    backbone:
      name: transformers
      architecture:
        model_type: qwen3
        vocab_size: 257
        hidden_size: 128
        intermediate_size: 320
        num_hidden_layers: 3
        num_attention_heads: 4
        num_key_value_heads: 4
        head_dim: 32
        max_position_embeddings: 1024
        initializer_range: 0.04
    adaptor: {name: rvq, layers: 1}
    predictor: {name: depth, layers: 1, width: 32, feed_forward: 64, heads: 2}
    free_rows: false
    muon: [backbone, adaptor]
data:
  curriculum:
    - name: listen
      passes: 7
      mixture: {recognition: 1}
      train: {backbone: 1, embeddings: 2, adaptor: 1, input_rows: 2, output_rows: 1}
      learning_rate: 1.0e-3
      final_learning_rate: 1.0e-5
      warmup: 0.05
      tokens_per_step: 512
      length: 128
