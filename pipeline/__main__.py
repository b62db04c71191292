from striate.pipeline.cli import main

raise SystemExit(main())
