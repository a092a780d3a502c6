protect:
  - {tag: pii, only_in: ["shop.raw.*", "shop.main.stg_*"]}
masks: [sha256]
