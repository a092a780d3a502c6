from ._cli import main

main(prog_name="acl-lineage")
