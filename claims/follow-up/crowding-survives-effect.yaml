statement: "With frequency, magnitude and the effect on the logits held fixed, crowding's rho with collateral is above 0.1."
source: "yashb98/sae-steering-collateral-residualization (0.475 on GPT-2, -0.004 on Pythia, 0.242 on Gemma, 0.152 on Llama)"
group: follow-up
statistic: {x: crowding, y: collateral, controls: [frequency, act_mag, effect]}
holds: {above: 0.1}
# Shown, not tested: the follow-up's own table would only be compared with itself.
reported: {value: 0.475, studies: [gpt2-small-unpadded]}
