from nodemend._cli.main import main

main()
