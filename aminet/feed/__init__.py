"""What a hospital's HL7 v2 feed has said, which `aminet feed` stores and training reads."""
