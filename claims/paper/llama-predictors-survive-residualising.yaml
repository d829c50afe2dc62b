statement: "On Llama-3.1-8B, with the effect and the feature's activation regressed out of both stabilities, a ridge on all predictors but magnitude has a mean held-out rho above 0.1."
source: "Duan, arXiv:2606.08365, abstract"
group: paper
studies: [llama-3.1-8b]
statistic:
  predictors: [
    crowding, max_cosine, decoder_norm, encoder_norm, encoder_decoder_cosine,
    frequency, act_binary_entropy, act_entropy,
    coactive_mean, coactive_entropy, coactive_top20_mass,
    logit_l2, logit_max, logit_entropy, logit_top10_mass, logit_top100_mass,
  ]
  targets: [stability, stability_abs]
  regressed_out: [effect, alpha, act_mag]
holds: {above: 0.1}
