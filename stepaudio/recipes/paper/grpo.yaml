# The report's GRPO, as published. Give --model.init_from and your own judges. It has never been run.
# Lines marked "ours" are where the published reviews of the report are silent.
trainer:
  strategy: ddp
  precision: bf16-mixed
  devices: 8
model:
  class_path: stepaudio.training.Reinforcement
  init_args:
    rewards:
      - name: error_penalty
        recogniser: {name: whisper, pretrained: openai/whisper-large-v3}  # ours
        steepness: 3
        limit: 0.5
      - name: consistency
        captioner: {name: endpoint, url: "http://localhost:8001/v1", model: captioner}  # ours
        judge: {name: endpoint, url: "http://localhost:8002/v1", model: judge}  # ours
        judgements: 4
    group_size: 16
    least_spread: 0.02
    learning_rate: 1.0e-6
    final_learning_rate: 1.0e-7
    kl_weight: 0.01  # ours; the report says that it is small
    steps: 1000  # ours
    groups: 64  # ours
    micro_batch_tokens: 8192
