# GRPO makes a small model's speech clearer. Give --model.init_from MODEL and --data.train PROMPTS.
model:
  class_path: stepaudio.training.Reinforcement
  init_args:
    rewards: [{name: error_penalty, recogniser: whisper}]
    steps: 100
    groups: 2
    updates: 2
    refills: 1
    residual_weight: 0.1
    learning_rate: 2.0e-4
    final_learning_rate: 2.0e-5
    warmup: 0.05
